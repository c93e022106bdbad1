"""Adapters to frameworks. Each module imports its framework, and nothing else imports them "
"early."""
