"""The user's msaccucmp plug-ins: metrics and layout converters."""
