"""The Flink jobs. No other package imports PyFlink."""
