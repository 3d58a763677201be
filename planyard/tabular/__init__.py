"""Reading and writing tables in the formats that people use."""
