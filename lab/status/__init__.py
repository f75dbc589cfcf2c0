"""How the processes and saga types are doing, and what holds a saga up."""
