"""Standard errors, the bootstrap, and the theory behind them."""
