"""Tables as people save them: delimited text, Parquet, workbooks and LIBSVM.

A reader cuts a file into blocks. A survey takes in every block's cells, and then settles how each
column is read. A small file is a scan whose blocks are all held, so there is one set of rules.
"""
