"""Works out which format a folder is in."""
