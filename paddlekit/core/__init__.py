"""The records that every layer passes around."""
