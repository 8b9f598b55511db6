"""Sends the messages of ``notify``, through the channel that a Connection's type picks."""
