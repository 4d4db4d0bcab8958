-- Lists a page of the tasks that Redis says a worker owns.
--
-- Input:   worker, a cursor, which is "0" before the first page and after the last
-- Result:  {the next cursor, {taskId, fence, taskId, fence...}}
-- Only:    base
return call('HSCAN', P .. 'owned:' .. ARGV[1], ARGV[2], 'COUNT', 1000)
