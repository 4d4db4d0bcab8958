-- ARGV: lane, id, and the delay before another try, or "" if there is to be none.
run_even_if_full()
if ARGV[3] == '' then
  settle_duty(ARGV[1], ARGV[2])
else
  schedule_duty(ARGV[1], ARGV[2], ARGV[3])
end
