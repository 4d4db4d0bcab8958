-- Cancels the tasks that nobody has watched for their cancelIfUnwatchedFor.
--
-- Input:   the lease's length
-- Result:  {how many it cancelled, 1 if more are left}
-- Needs:   topic sweep
run_even_if_full()
return sweep_tasks('unwatched', ARGV[1], function(task)
  if call('HEXISTS', P .. 'routes', task.id) == 1 then
    reroute(task) -- The route may name a gateway that is gone.
  elseif not task.ended then
    cancel(task, 'unwatched')
    return true
  end
end)
