"""What every method stands on: errors, kernels, parallel work, chains and categorical codes."""
