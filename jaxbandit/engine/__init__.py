"""The path of a call: batch, plan, execute, task, driver, stepper, round."""
