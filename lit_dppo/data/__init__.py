"""From rollouts to minibatches."""
