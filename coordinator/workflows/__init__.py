"""Workflows: a saga written as an `async def`, on the same step protocol as `StepSaga`.

running.py explains how one runs. flow.py is what its function calls.
"""
