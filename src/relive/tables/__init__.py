"""CSV files, workbooks and DataFrames as typed columns."""
