"""The one place that brings stored files up to date. Everything else sees today's format."""

FORMAT_VERSION = 2
