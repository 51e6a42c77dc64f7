"""`read_table` on content that is given in the test."""

import io

import steepest as st


def read(content, **options):
    content = content.encode() if isinstance(content, str) else content
    return st.read_table(io.BytesIO(content), **options)


def values(content, **options):
    return read(content, **options).to_dict(as_series=False)


def parquet(frame):
    frame.write_parquet(stream := io.BytesIO())
    return stream.getvalue()
