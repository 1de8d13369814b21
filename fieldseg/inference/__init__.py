"""Windows, the eight views, pooling and stitching. Only ``scene`` knows of maps and of Dask."""
