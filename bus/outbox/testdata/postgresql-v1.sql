-- A dump of schema version 1 with a command and an event, set back so that any clock finds them due. Never change it.
CREATE FUNCTION public.claimbus_outbox_ack(bigint[], bigint) RETURNS SETOF bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$ BEGIN
	RETURN QUERY DELETE FROM claimbus_outbox_messages WHERE id = ANY ($1) AND deliveries = $2 RETURNING id;
END $_$;
CREATE FUNCTION public.claimbus_outbox_due(text, timestamp with time zone, timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$ BEGIN
	RETURN (SELECT visible_at FROM claimbus_outbox_messages WHERE queue = $1 COLLATE "C" AND visible_at BETWEEN $2 AND $3 ORDER BY visible_at LIMIT 1);
END $_$;
CREATE TABLE public.claimbus_outbox_messages (
    id bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    visible_at timestamp with time zone NOT NULL,
    deliveries bigint DEFAULT 0 NOT NULL,
    frame bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_cost_delay='0');
ALTER TABLE ONLY public.claimbus_outbox_messages ALTER COLUMN frame SET STORAGE EXTERNAL;
CREATE FUNCTION public.claimbus_outbox_lease(text, bigint, timestamp with time zone, timestamp with time zone) RETURNS SETOF public.claimbus_outbox_messages
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$ BEGIN
	RETURN QUERY UPDATE claimbus_outbox_messages SET visible_at = $3, deliveries = deliveries + 1
	WHERE id = ANY (ARRAY(
		SELECT id FROM claimbus_outbox_messages WHERE queue = $1 COLLATE "C" AND visible_at BETWEEN $4 AND statement_timestamp()
		ORDER BY visible_at, id LIMIT $2 FOR UPDATE SKIP LOCKED))
	RETURNING *;
END $_$;
CREATE FUNCTION public.claimbus_outbox_move(bigint[], bigint, timestamp with time zone) RETURNS SETOF bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$ BEGIN
	RETURN QUERY UPDATE claimbus_outbox_messages SET visible_at = $3 WHERE id = ANY ($1) AND deliveries = $2 RETURNING id;
END $_$;
CREATE FUNCTION public.claimbus_outbox_waiting() RETURNS SETOF text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$ BEGIN
	RETURN QUERY WITH RECURSIVE head (queue) AS (
		SELECT min(queue) FROM claimbus_outbox_messages
		UNION ALL
		SELECT (SELECT min(queue) FROM claimbus_outbox_messages WHERE queue > head.queue) FROM head WHERE queue IS NOT NULL)
	SELECT queue FROM head WHERE (SELECT min(visible_at) FROM claimbus_outbox_messages WHERE queue = head.queue) <= statement_timestamp();
END $$;
CREATE TABLE public.claimbus_outbox_identity (
    id text NOT NULL
);
ALTER TABLE public.claimbus_outbox_messages ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.claimbus_outbox_messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.claimbus_outbox_queues (
    name text NOT NULL
);
CREATE TABLE public.claimbus_outbox_subscriptions (
    topic text NOT NULL,
    queue text NOT NULL
);
CREATE TABLE public.claimbus_schema (
    component text NOT NULL,
    version integer NOT NULL
);
INSERT INTO public.claimbus_outbox_identity VALUES ('58350fb911674562a87a633936865af5');
INSERT INTO public.claimbus_outbox_messages OVERRIDING SYSTEM VALUE VALUES (1, 'queue.~4frders', '2023-11-14 22:13:20+00', 0, '\x89434c4255530100000007636f6d6d616e64000000054f72646572000000106170706c69636174696f6e2f6a736f6e000000040000000f636c61696d6275732d666f726d617400000029313b6469676573743d34373333353832373561326565623936386466363862333864303663373361610000000d636c61696d6275732d74696d650000000d313739383837333332373030370000000b636c61696d6275732d746f0000000c7175657565204f72646572730000000674656e616e7400000004c3857265000000137b224e223a312c225363616e223a6e756c6c7d');
INSERT INTO public.claimbus_outbox_messages OVERRIDING SYSTEM VALUE VALUES (2, 'topic.placed', '2023-11-14 22:13:20+00', 0, '\x89434c42555301000000056576656e74000000054f72646572000000106170706c69636174696f6e2f6a736f6e000000040000000f636c61696d6275732d666f726d617400000029313b6469676573743d37633437396234303364363838363764653564653163336632356364383239650000000d636c61696d6275732d74696d650000000d313739383837333332373030380000000b636c61696d6275732d746f0000000c746f70696320706c616365640000000e636c61696d6275732d746f70696300000006706c61636564000000137b224e223a322c225363616e223a6e756c6c7d');
INSERT INTO public.claimbus_outbox_queues VALUES ('outbox');
INSERT INTO public.claimbus_schema VALUES ('claimbus_outbox_queue', 1);
INSERT INTO public.claimbus_schema VALUES ('claimbus_outbox_relay', 1);
SELECT pg_catalog.setval('public.claimbus_outbox_messages_id_seq', 2, true);
ALTER TABLE ONLY public.claimbus_outbox_messages
    ADD CONSTRAINT claimbus_outbox_messages_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.claimbus_outbox_queues
    ADD CONSTRAINT claimbus_outbox_queues_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.claimbus_outbox_subscriptions
    ADD CONSTRAINT claimbus_outbox_subscriptions_pkey PRIMARY KEY (topic, queue);
ALTER TABLE ONLY public.claimbus_schema
    ADD CONSTRAINT claimbus_schema_pkey PRIMARY KEY (component);
CREATE INDEX claimbus_outbox_messages_due ON public.claimbus_outbox_messages USING btree (queue, visible_at, id);
