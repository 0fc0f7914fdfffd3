package queuetable

import (
	"context"
	"database/sql"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// frameStart is how many bytes of a frame are read to learn its group. A frame
// with more headers than that takes a second statement.
const frameStart = 512

// unsorted is a message at the front of a queue. Its line is zero if it has no group.
type unsorted struct{ id, line int64 }

// front is what a reader saw of the start of its queue, less what it has sorted since.
//
// It may serve several passes. Whatever was sent before one of its messages is in
// it too, unless that was in a line or settled already. Other readers may have
// sorted some of it meanwhile, but then their lines have rows, or they are gone.
type front struct {
	messages []unsorted
	readAt   time.Time
	cut      bool // whether the queue may have had more
}

// lineOf returns zero for no group. Groups whose hashes collide share a line,
// which keeps the order of each.
func lineOf(queue, group string) int64 {
	if group == "" {
		return 0
	}
	return firstLine + int64(xxh3.HashString(queue+"\x00"+group)%lineCount)
}

func (t *Table) readFront(ctx context.Context, q sqldb.Querier, queue string, limit int) (front, error) {
	f := front{readAt: time.Now()}
	var longIDs []int64
	places := map[int64]int{} // of those
	err := eachFrame(ctx, q, t.order.front, []any{queue, limit}, func(id int64, start []byte) {
		group, known := transport.FrameHeader(start, transport.GroupHeader)
		if !known {
			longIDs = append(longIDs, id)
			places[id] = len(f.messages)
		}
		f.messages = append(f.messages, unsorted{id, lineOf(queue, group)})
	})
	f.cut = len(f.messages) == limit
	if err != nil || len(longIDs) == 0 {
		return f, err
	}
	return f, eachFrame(ctx, q, t.order.frames, []any{t.dialect.array(longIDs)}, func(id int64, frame []byte) {
		group, _ := transport.FrameHeader(frame, transport.GroupHeader)
		f.messages[places[id]].line = lineOf(queue, group)
	})
}

// eachFrame runs a query for IDs and frames. A frame is valid only during its call.
func eachFrame(ctx context.Context, q sqldb.Querier, query string, args []any, each func(id int64, frame []byte)) error {
	var id int64
	var frame sql.RawBytes
	return sqldb.EachRow(ctx, q, query, args, func(rows *sql.Rows) error {
		if err := rows.Scan(&id, &frame); err != nil {
			return err
		}
		each(id, frame)
		return nil
	})
}
