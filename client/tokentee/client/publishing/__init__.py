"""An answer's events on their way to a gateway: into its outgoing queue, and from there in the sender's requests."""
