"""Questions, the costs of their pairs, optimal weights and KL bounds."""
