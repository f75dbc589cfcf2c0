"""What a participant does with each command, inquiry and compensation, so that an effect happens
at most once: admission, the operation record, and the replies."""
