"""The verdict in three stages: how much error starts here (`size`), its form (`forms`), where it goes (`spread`)."""
