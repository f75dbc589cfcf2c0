"""What an application uses to start sagas, send them messages and await their end."""
