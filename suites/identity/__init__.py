"""verl names the chip, the driver and CANN as the vendor does."""
