"""All that differs between cpu, cuda and xla, and the processes that train together."""
