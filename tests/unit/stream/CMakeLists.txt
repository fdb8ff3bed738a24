sw_test(stream SOURCES stream_test.c LINK sw_transports)
