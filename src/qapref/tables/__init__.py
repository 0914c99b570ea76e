"""Reading CSV, Excel, Parquet and JSON Lines files as frames of text cells, and writing CSV."""
