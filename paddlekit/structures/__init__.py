"""The records that every layer passes around, and the arithmetic on boxes and masks."""
