"""The saga API and the pure decision core: a saga and a record go in, and the next state and
the commands to send come out. Nothing here does I/O."""
