"""All that imitates msaccucmp: its flags, commands, plug-ins and files."""
