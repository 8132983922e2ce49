"""The online service: hit rates of live traffic, over gRPC and HTTP. It needs the extra `serve`.

`client.Client` talks to it, and `server.Server` runs it inside another program.
"""
