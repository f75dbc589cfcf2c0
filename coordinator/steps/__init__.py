"""The step protocol (protocol.py): timeouts, inquiries, fences, compensation, disputes and
escalation. `StepSaga` runs it over a plan of declared steps."""
