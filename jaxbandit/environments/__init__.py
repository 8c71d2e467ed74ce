"""Problems beyond a stationary family, and rewards that arrive late."""
