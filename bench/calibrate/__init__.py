"""Measures schedules on a GPU, and fits the rates of the cost model to them without one."""
