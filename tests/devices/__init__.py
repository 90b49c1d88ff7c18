"""Conversions for a device, judged by TFLite Micro, Vela and XNNPACK."""
