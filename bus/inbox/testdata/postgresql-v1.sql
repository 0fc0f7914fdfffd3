-- A dump of schema version 1 with one handled message. Never change it.
CREATE TABLE public.claimbus_inbox (
    endpoint text NOT NULL COLLATE pg_catalog."C",
    id bytea NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE public.claimbus_schema (
    component text NOT NULL,
    version integer NOT NULL
);
INSERT INTO public.claimbus_inbox VALUES ('billing', '\x6f726465722d37', '2126-12-09 07:02:07.291078+00');
INSERT INTO public.claimbus_schema VALUES ('claimbus_inbox', 1);
ALTER TABLE ONLY public.claimbus_inbox
    ADD CONSTRAINT claimbus_inbox_pkey PRIMARY KEY (endpoint, id);
ALTER TABLE ONLY public.claimbus_schema
    ADD CONSTRAINT claimbus_schema_pkey PRIMARY KEY (component);
CREATE INDEX claimbus_inbox_expiry ON public.claimbus_inbox USING btree (expires_at);
