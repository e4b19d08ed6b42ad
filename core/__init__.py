"""The private code that nsgate's processes share: config, membership, sharding, API access and asyncio helpers."""
