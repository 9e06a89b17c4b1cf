"""The torch networks. Workers import `architecture`, so this file must stay empty."""
