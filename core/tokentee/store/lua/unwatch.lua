-- ARGV: gateway, topic.
run_even_if_full()
change_watch('SREM', ARGV[1], ARGV[2])
