"""Where rows come from: arrays, sparse matrices, frames, files and Dask."""
