-- A dump of schema version 1 with a leased, a ready and a delayed message. The times
-- of the first two are set back, so that any clock finds them due. Never change it.
CREATE FUNCTION public.claimbus_ack(bigint[], bigint) RETURNS SETOF bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$ BEGIN
	RETURN QUERY DELETE FROM claimbus_messages WHERE id = ANY ($1) AND deliveries = $2 RETURNING id;
END $_$;
CREATE FUNCTION public.claimbus_due(text, timestamp with time zone, timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$ BEGIN
	RETURN (SELECT visible_at FROM claimbus_messages WHERE queue = $1 COLLATE "C" AND visible_at BETWEEN $2 AND $3 ORDER BY visible_at LIMIT 1);
END $_$;
CREATE TABLE public.claimbus_messages (
    id bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    visible_at timestamp with time zone NOT NULL,
    deliveries bigint DEFAULT 0 NOT NULL,
    frame bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_cost_delay='0');
ALTER TABLE ONLY public.claimbus_messages ALTER COLUMN frame SET STORAGE EXTERNAL;
CREATE FUNCTION public.claimbus_lease(text, bigint, timestamp with time zone, timestamp with time zone) RETURNS SETOF public.claimbus_messages
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$ BEGIN
	RETURN QUERY UPDATE claimbus_messages SET visible_at = $3, deliveries = deliveries + 1
	WHERE id = ANY (ARRAY(
		SELECT id FROM claimbus_messages WHERE queue = $1 COLLATE "C" AND visible_at BETWEEN $4 AND statement_timestamp()
		ORDER BY visible_at, id LIMIT $2 FOR UPDATE SKIP LOCKED))
	RETURNING *;
END $_$;
CREATE FUNCTION public.claimbus_move(bigint[], bigint, timestamp with time zone) RETURNS SETOF bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$ BEGIN
	RETURN QUERY UPDATE claimbus_messages SET visible_at = $3 WHERE id = ANY ($1) AND deliveries = $2 RETURNING id;
END $_$;
ALTER TABLE public.claimbus_messages ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.claimbus_messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.claimbus_queues (
    name text NOT NULL
);
CREATE TABLE public.claimbus_schema (
    component text NOT NULL,
    version integer NOT NULL
);
CREATE TABLE public.claimbus_subscriptions (
    topic text NOT NULL,
    queue text NOT NULL
);
INSERT INTO public.claimbus_messages OVERRIDING SYSTEM VALUE VALUES (1, 'jobs', '2023-11-14 22:13:20+00', 1, '\x89434c42555301000000066c656173656400000000000000000000000000000000');
INSERT INTO public.claimbus_messages OVERRIDING SYSTEM VALUE VALUES (2, 'jobs', '2023-11-14 22:13:21+00', 0, '\x89434c42555301000000057265616479000000054f72646572000000106170706c69636174696f6e2f6a736f6e000000010000000674656e616e7400000004c3857265000000077b226e223a317d');
INSERT INTO public.claimbus_messages OVERRIDING SYSTEM VALUE VALUES (3, 'jobs', '2126-12-09 06:45:01.312671+00', 0, '\x89434c425553010000000764656c6179656400000000000000000000000000000000');
INSERT INTO public.claimbus_queues VALUES ('jobs');
INSERT INTO public.claimbus_schema VALUES ('claimbus_queue', 1);
INSERT INTO public.claimbus_subscriptions VALUES ('news', 'jobs');
SELECT pg_catalog.setval('public.claimbus_messages_id_seq', 3, true);
ALTER TABLE ONLY public.claimbus_messages
    ADD CONSTRAINT claimbus_messages_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.claimbus_queues
    ADD CONSTRAINT claimbus_queues_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.claimbus_schema
    ADD CONSTRAINT claimbus_schema_pkey PRIMARY KEY (component);
ALTER TABLE ONLY public.claimbus_subscriptions
    ADD CONSTRAINT claimbus_subscriptions_pkey PRIMARY KEY (topic, queue);
CREATE INDEX claimbus_messages_due ON public.claimbus_messages USING btree (queue, visible_at, id);
