"""What the bridge and the kit both need. It is the only private part of the kit that the bridge may import.

Nothing here imports the rest of the kit, so importing it does not load pydantic.
"""
