"""Files that name one image on each row: CSV files, spreadsheets and PaddleX's lists."""
