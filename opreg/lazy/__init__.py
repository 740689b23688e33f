"""Ops on Dask arrays. The dispatcher imports this package only once a call has one."""
