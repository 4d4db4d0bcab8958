-- Returns the name and the offer of each upstream that a worker has announced.
return call('HGETALL', P .. 'upstreams')
