"""What is known about devices, on this machine or a recorded one."""
