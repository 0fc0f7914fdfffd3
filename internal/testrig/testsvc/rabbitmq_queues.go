package testsvc

import (
	"fmt"
	"testing"
)

// LoseQueues leaves quorum queues as a crash just after their creation does: the
// broker recovers each with no data, and it never elects a leader.
func (r *RabbitMQ) LoseQueues(t testing.TB, queues ...string) {
	t.Helper()
	for _, queue := range queues {
		r.onQueue(t, queue, `ok = ra:force_delete_server(quorum_queues, amqqueue:get_pid(Q)),
			{[_], []} = rabbit_quorum_queue:recover(<<"/">>, [Q])`)
	}
}

// StopQueue stops a quorum queue's process, and keeps its data.
func (r *RabbitMQ) StopQueue(t testing.TB, queue string) (restart func()) {
	t.Helper()
	r.onQueue(t, queue, "ok = ra:stop_server(quorum_queues, amqqueue:get_pid(Q))")
	return func() { r.onQueue(t, queue, "ok = ra:restart_server(quorum_queues, amqqueue:get_pid(Q))") }
}

// onQueue runs Erlang in the broker, with the queue's record as Q.
func (r *RabbitMQ) onQueue(t testing.TB, queue, script string) {
	t.Helper()
	r.Ctl(t, "eval", fmt.Sprintf(`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, %s)), %s, ok.`, erlangBinary(queue), script))
}
