BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE change_lists (
	id INTEGER NOT NULL, 
	caller TEXT NOT NULL, 
	conversation TEXT, 
	seen DOUBLE NOT NULL, 
	members BLOB NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "change_lists" VALUES(-7402213441341402041,'7769c1d4d46dcbe1','talk',1798180603.0,X'1843B920B32CB486');
INSERT INTO "change_lists" VALUES(-1326114612735201507,'7769c1d4d46dcbe1','talk',1798180604.0,X'8D1DBFC99D074714A9E090E4F618704F');
INSERT INTO "change_lists" VALUES(1748444630446027910,'7769c1d4d46dcbe1','talk',1798180603.0,X'8D1DBFC99D074714');
INSERT INTO "change_lists" VALUES(5488090047378001004,'7769c1d4d46dcbe1','talk',1798180604.0,X'ED98B1C92876AF1D');
CREATE TABLE changes (
	id INTEGER NOT NULL, 
	caller TEXT NOT NULL, 
	conversation TEXT, 
	request_id TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	seen DOUBLE NOT NULL, 
	rule TEXT NOT NULL, 
	action TEXT NOT NULL, 
	lossy BOOLEAN NOT NULL, 
	path TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	bytes_before BIGINT NOT NULL, 
	bytes_after BIGINT NOT NULL, 
	original_hash TEXT, 
	replacement_hash TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "changes" VALUES(-8278249667393272044,'7769c1d4d46dcbe1','talk','first',1798180603.0,1798180603.0,'clear-outputs','cleared',1,'messages.0.content.0','over budget',10,9,'da1f74ae84298d5621f450b62ada5514e49379cc5ec11b0a5950a81d7f61f94d','9181659ed6d5221424fa83a4f1c6831e84ee4c70cfda2318eb2010593cf810e6');
INSERT INTO "changes" VALUES(-6205800973460803505,'7769c1d4d46dcbe1','talk','second',1798180604.0,1798180604.0,'foreign-part','repaired',0,'messages.1.content.0','over budget',27,1,'669c2221f58882c7863f0572f64c175302ac69e1f2ceec41fcb81d4b6dc4c0bf','f2886017e9c7abacf804b54d64787dce2b611c9544ba21f3affdd126a6e50086');
CREATE TABLE facets (
	id INTEGER NOT NULL, 
	caller TEXT NOT NULL, 
	route TEXT NOT NULL, 
	model TEXT NOT NULL, 
	failed BOOLEAN NOT NULL, 
	lossy BOOLEAN NOT NULL, 
	edits TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "facets" VALUES(-4355987584681735781,'7769c1d4d46dcbe1','default','claude-x',0,1,' clear-outputs:cleared foreign-part:repaired ');
INSERT INTO "facets" VALUES(1522531113757439922,'7769c1d4d46dcbe1','default','claude-x',0,1,' clear-outputs:cleared ');
CREATE TABLE keys (
	name TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	team TEXT, 
	routes JSON, 
	expires_at DOUBLE, 
	revoked_at DOUBLE, 
	requests_per_minute INTEGER, 
	concurrent_streams INTEGER, 
	PRIMARY KEY (name)
);
INSERT INTO "keys" VALUES('ci','fc3d1102b7a60bfab64f3862fa0e9a8f2017db08f4ae021de536b366eecd301b',1798180603.0,'build','["default"]',NULL,NULL,NULL,NULL);
CREATE TABLE lessons (
	id TEXT NOT NULL, 
	route TEXT NOT NULL, 
	model TEXT NOT NULL, 
	caller TEXT NOT NULL, 
	conversation TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	used_at DOUBLE NOT NULL, 
	forgotten BOOLEAN NOT NULL, 
	version BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "lessons" VALUES('a23447ffb01a6c0a737452ca','default','claude-x','7769c1d4d46dcbe1','','budget','tokens','1000',1.79818070394702959058e+09,0,1);
CREATE TABLE originals (
	hash TEXT NOT NULL, 
	caller TEXT NOT NULL, 
	seen DOUBLE NOT NULL, 
	size BIGINT NOT NULL, 
	body BLOB NOT NULL, 
	PRIMARY KEY (hash, caller)
);
INSERT INTO "originals" VALUES('669c2221f58882c7863f0572f64c175302ac69e1f2ceec41fcb81d4b6dc4c0bf','7769c1d4d46dcbe1',1798180604.0,27,X'7B2274797065223A2266696C65222C2274657874223A22C3A9227D');
INSERT INTO "originals" VALUES('9181659ed6d5221424fa83a4f1c6831e84ee4c70cfda2318eb2010593cf810e6','7769c1d4d46dcbe1',1798180603.0,11,X'225B636C65617265645D22');
INSERT INTO "originals" VALUES('da1f74ae84298d5621f450b62ada5514e49379cc5ec11b0a5950a81d7f61f94d','7769c1d4d46dcbe1',1798180603.0,10,X'226F7574707574203022');
INSERT INTO "originals" VALUES('f2886017e9c7abacf804b54d64787dce2b611c9544ba21f3affdd126a6e50086','7769c1d4d46dcbe1',1798180604.0,4,X'22C3A922');
CREATE TABLE purges (
	seq INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	caller TEXT, 
	conversation TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "purges" VALUES(1,1798180608.0,'gone',NULL);
INSERT INTO "purges" VALUES(2,1.79818070635639429095e+09,'','');
CREATE TABLE reads (
	seq INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	reader TEXT NOT NULL, 
	caller TEXT NOT NULL, 
	hash TEXT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "reads" VALUES(1,1.79818070638154411315e+09,'admin','7769c1d4d46dcbe1','da1f74ae84298d5621f450b62ada5514e49379cc5ec11b0a5950a81d7f61f94d');
CREATE TABLE requests (
	seq INTEGER NOT NULL, 
	request_id TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	facet BIGINT NOT NULL, 
	conversation TEXT, 
	change_list BIGINT, 
	counted TEXT, 
	record TEXT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "requests" VALUES(1,'first',1798180603.0,1522531113757439922,'talk',-7402213441341402041,'{"clear-outputs":1}','{"request_id":"first","time":1798180603.0,"method":"POST","path":"/v1/messages","route":"default","caller":"7769c1d4d46dcbe1","team":null,"dialect":null,"model":"claude-x","conversation":"talk","mode":"enforce","status":200,"outcome":"relayed","bytes_in":0,"bytes_sent":0,"bytes_out":0,"tokens_in":null,"tokens_sent":null,"budget":null,"added_ms":0,"first_byte_ms":null,"duration_ms":0,"attempts":[],"ladder":null,"usage":null,"notes":[],"change_count":1,"lossy_count":1,"rules":{"clear-outputs":1}}');
INSERT INTO "requests" VALUES(2,'second',1798180604.0,-4355987584681735781,'talk',5488090047378001004,'{"foreign-part":1}','{"request_id":"second","time":1798180604.0,"method":"POST","path":"/v1/messages","route":"default","caller":"7769c1d4d46dcbe1","team":null,"dialect":null,"model":"claude-x","conversation":"talk","mode":"enforce","status":200,"outcome":"relayed","bytes_in":0,"bytes_sent":0,"bytes_out":0,"tokens_in":1500,"tokens_sent":700,"budget":1000,"added_ms":0,"first_byte_ms":null,"duration_ms":0,"attempts":[{"status":400,"bytes_sent":0,"duration_ms":0,"refusal":"overflow","lessons":["budget:tokens=1000"]},{"status":200,"bytes_sent":0,"duration_ms":0,"refusal":null,"lessons":[]}],"ladder":{"budget":1000,"tokens_before":1500,"tokens_after":700,"bytes_before":6000,"bytes_after":2800,"lifted":false,"rungs":[{"rung":"clear-outputs","count":1,"tokens_saved":800,"bytes_saved":3200}]},"usage":{"input_tokens":700,"output_tokens":0,"cache_read_tokens":350,"cache_write_tokens":0},"notes":[],"change_count":2,"lossy_count":1,"rules":{"clear-outputs":1,"foreign-part":1}}');
CREATE TABLE settings (
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "settings" VALUES('lessons_version','2');
INSERT INTO "settings" VALUES('salt','a-made-up-salt');
CREATE TABLE totals (
	caller TEXT NOT NULL, 
	seconds INTEGER NOT NULL, 
	start BIGINT NOT NULL, 
	name TEXT NOT NULL, 
	value BIGINT NOT NULL, 
	PRIMARY KEY (caller, seconds, start, name)
)
 WITHOUT ROWID

;
INSERT INTO "totals" VALUES('*',3600,1798178400,'cache_read_tokens',350);
INSERT INTO "totals" VALUES('*',3600,1798178400,'changed_requests',2);
INSERT INTO "totals" VALUES('*',3600,1798178400,'input_tokens',700);
INSERT INTO "totals" VALUES('*',3600,1798178400,'new:clear-outputs',1);
INSERT INTO "totals" VALUES('*',3600,1798178400,'new:foreign-part',1);
INSERT INTO "totals" VALUES('*',3600,1798178400,'recovered_requests',1);
INSERT INTO "totals" VALUES('*',3600,1798178400,'requests',2);
INSERT INTO "totals" VALUES('*',3600,1798178400,'rule:clear-outputs',2);
INSERT INTO "totals" VALUES('*',3600,1798178400,'rule:foreign-part',1);
INSERT INTO "totals" VALUES('*',3600,1798178400,'shrunk_requests',1);
INSERT INTO "totals" VALUES('*',3600,1798178400,'tokens_cut',800);
INSERT INTO "totals" VALUES('*',86400,1798156800,'cache_read_tokens',350);
INSERT INTO "totals" VALUES('*',86400,1798156800,'changed_requests',2);
INSERT INTO "totals" VALUES('*',86400,1798156800,'input_tokens',700);
INSERT INTO "totals" VALUES('*',86400,1798156800,'new:clear-outputs',1);
INSERT INTO "totals" VALUES('*',86400,1798156800,'new:foreign-part',1);
INSERT INTO "totals" VALUES('*',86400,1798156800,'recovered_requests',1);
INSERT INTO "totals" VALUES('*',86400,1798156800,'requests',2);
INSERT INTO "totals" VALUES('*',86400,1798156800,'rule:clear-outputs',2);
INSERT INTO "totals" VALUES('*',86400,1798156800,'rule:foreign-part',1);
INSERT INTO "totals" VALUES('*',86400,1798156800,'shrunk_requests',1);
INSERT INTO "totals" VALUES('*',86400,1798156800,'tokens_cut',800);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',3600,1798178400,'cache_read_tokens',350);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',3600,1798178400,'changed_requests',2);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',3600,1798178400,'input_tokens',700);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',3600,1798178400,'new:clear-outputs',1);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',3600,1798178400,'new:foreign-part',1);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',3600,1798178400,'recovered_requests',1);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',3600,1798178400,'requests',2);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',3600,1798178400,'rule:clear-outputs',2);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',3600,1798178400,'rule:foreign-part',1);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',3600,1798178400,'shrunk_requests',1);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',3600,1798178400,'tokens_cut',800);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',86400,1798156800,'cache_read_tokens',350);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',86400,1798156800,'changed_requests',2);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',86400,1798156800,'input_tokens',700);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',86400,1798156800,'new:clear-outputs',1);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',86400,1798156800,'new:foreign-part',1);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',86400,1798156800,'recovered_requests',1);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',86400,1798156800,'requests',2);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',86400,1798156800,'rule:clear-outputs',2);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',86400,1798156800,'rule:foreign-part',1);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',86400,1798156800,'shrunk_requests',1);
INSERT INTO "totals" VALUES('7769c1d4d46dcbe1',86400,1798156800,'tokens_cut',800);
CREATE INDEX requests_by_time ON requests (time, seq);
CREATE UNIQUE INDEX requests_by_id ON requests (request_id);
CREATE INDEX requests_by_facet ON requests (facet, time, seq);
CREATE INDEX requests_by_conversation ON requests (conversation, time, seq, facet);
CREATE INDEX facets_by_caller ON facets (caller);
CREATE INDEX changes_by_request ON changes (request_id);
CREATE INDEX changes_by_seen ON changes (seen);
CREATE INDEX change_lists_by_seen ON change_lists (seen);
CREATE INDEX originals_by_seen ON originals (seen, size);
CREATE INDEX reads_by_time ON reads (time);
CREATE INDEX lessons_by_version ON lessons (version);
CREATE UNIQUE INDEX keys_by_digest ON keys (digest);
COMMIT;
