BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE change_lists (
	id INTEGER NOT NULL, 
	caller TEXT NOT NULL, 
	conversation TEXT, 
	seen DOUBLE NOT NULL, 
	members BLOB NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "change_lists" VALUES(-3543167454181998328,'bbc7c1b1a4bedd6f','talk',1798596178.0,X'6CA5028E16C6031066FFD5E13CB8F1CF');
INSERT INTO "change_lists" VALUES(-3543167454181998327,'bbc7c1b1a4bedd6f','talk',1798596178.0,X'CED423F911C1C108');
INSERT INTO "change_lists" VALUES(-897678889393669998,'bbc7c1b1a4bedd6f','talk',1798596177.0,X'6CA5028E16C60310');
INSERT INTO "change_lists" VALUES(-897678889393669997,'bbc7c1b1a4bedd6f','talk',1798596177.0,X'F38ACDCE6352B892');
INSERT INTO "change_lists" VALUES(4443590006151603962,'bbc7c1b1a4bedd6f','watched',1798596179.0,X'A28502D131B0DD78');
INSERT INTO "change_lists" VALUES(4443590006151603963,'bbc7c1b1a4bedd6f','watched',1798596179.0,X'3DAACD91442466FA');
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
INSERT INTO "changes" VALUES(-6735974570157613704,'bbc7c1b1a4bedd6f','watched','reported',1798596179.0,1798596179.0,'clear-outputs','cleared',1,'messages.0.content.0','over budget',10,9,'da1f74ae84298d5621f450b62ada5514e49379cc5ec11b0a5950a81d7f61f94d','9181659ed6d5221424fa83a4f1c6831e84ee4c70cfda2318eb2010593cf810e6');
INSERT INTO "changes" VALUES(7421885874292978127,'bbc7c1b1a4bedd6f','talk','second',1798596178.0,1798596178.0,'foreign-part','repaired',0,'messages.1.content.0','over budget',10,7,'9588804a168e96d73dd9a869e396c548bed7efdebe246a929bdee6dee6b3402a','5ac480573f97c472a394454ca553e170d4c1574ca15d152e8d634c49cccd83b2');
INSERT INTO "changes" VALUES(7828666336544162576,'bbc7c1b1a4bedd6f','talk','first',1798596177.0,1798596177.0,'clear-outputs','cleared',1,'messages.0.content.0','over budget',10,9,'da1f74ae84298d5621f450b62ada5514e49379cc5ec11b0a5950a81d7f61f94d','9181659ed6d5221424fa83a4f1c6831e84ee4c70cfda2318eb2010593cf810e6');
CREATE TABLE daily (
	day BIGINT NOT NULL, 
	caller TEXT NOT NULL, 
	team TEXT NOT NULL, 
	model TEXT NOT NULL, 
	route TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	changed_requests BIGINT NOT NULL, 
	shrunk_requests BIGINT NOT NULL, 
	recovered_requests BIGINT NOT NULL, 
	recoverable_requests BIGINT NOT NULL, 
	failed_requests BIGINT NOT NULL, 
	tokens_cut BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cache_read_tokens BIGINT NOT NULL, 
	cache_write_tokens BIGINT NOT NULL, 
	PRIMARY KEY (day, caller, team, model, route)
)
 WITHOUT ROWID

;
INSERT INTO "daily" VALUES(1798588800,'bbc7c1b1a4bedd6f','build','claude-sonnet-4-5','default',3,3,1,1,1,1,800,2000,20,1000,200);
CREATE TABLE events (
	seq INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	actor TEXT NOT NULL, 
	action TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	details JSON NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "events" VALUES(1,1.7985962775352072716e+09,'','key_created','ci','{"team": "build", "routes": ["default"], "models": ["claude-*"], "expires_at": null, "requests_per_minute": null, "concurrent_streams": null}');
CREATE TABLE facets (
	id INTEGER NOT NULL, 
	caller TEXT NOT NULL, 
	route TEXT NOT NULL, 
	model TEXT NOT NULL, 
	failed BOOLEAN NOT NULL, 
	lossy BOOLEAN NOT NULL, 
	edits TEXT NOT NULL, team TEXT, shrunk BOOLEAN DEFAULT 0 NOT NULL, recovered BOOLEAN DEFAULT 0 NOT NULL, recoverable BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "facets" VALUES(-3091723665778149450,'bbc7c1b1a4bedd6f','default','claude-sonnet-4-5',0,1,' clear-outputs:cleared ','build',1,1,0);
INSERT INTO "facets" VALUES(1092495264218388024,'bbc7c1b1a4bedd6f','default','claude-sonnet-4-5',0,1,' clear-outputs:cleared foreign-part:repaired ','build',0,0,0);
INSERT INTO "facets" VALUES(6486188084934003680,'bbc7c1b1a4bedd6f','default','claude-sonnet-4-5',1,0,' clear-outputs:cleared ','build',0,0,1);
CREATE TABLE keys (
	name TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	team TEXT, 
	routes JSON, 
	expires_at DOUBLE, 
	revoked_at DOUBLE, 
	requests_per_minute INTEGER, 
	concurrent_streams INTEGER, models JSON, previous_digest TEXT, previous_until DOUBLE, last_used_at DOUBLE, revision INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "keys" VALUES('ci','fc3d1102b7a60bfab64f3862fa0e9a8f2017db08f4ae021de536b366eecd301b',1798596177.0,'build','["default"]',NULL,NULL,NULL,NULL,'["claude-*"]',NULL,NULL,NULL,0);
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
INSERT INTO "lessons" VALUES('a1911d46b4608787398c844f','default','claude-x','bbc7c1b1a4bedd6f','','budget','tokens','1000',1.79859627753651881215e+09,0,1);
INSERT INTO "lessons" VALUES('77f81b345621f807ced4f4c3','default','claude-x','bbc7c1b1a4bedd6f','talk','rule@7:abc','orphan-result','',1.79859627753651881215e+09,0,1);
CREATE TABLE originals (
	hash TEXT NOT NULL, 
	caller TEXT NOT NULL, 
	seen DOUBLE NOT NULL, 
	size BIGINT NOT NULL, 
	body BLOB NOT NULL, 
	PRIMARY KEY (hash, caller)
);
INSERT INTO "originals" VALUES('5ac480573f97c472a394454ca553e170d4c1574ca15d152e8d634c49cccd83b2','bbc7c1b1a4bedd6f',1798596178.0,9,X'225B696D6167655D22');
INSERT INTO "originals" VALUES('9181659ed6d5221424fa83a4f1c6831e84ee4c70cfda2318eb2010593cf810e6','bbc7c1b1a4bedd6f',1798596179.0,11,X'225B636C65617265645D22');
INSERT INTO "originals" VALUES('9588804a168e96d73dd9a869e396c548bed7efdebe246a929bdee6dee6b3402a','bbc7c1b1a4bedd6f',1798596178.0,10,X'226F7574707574203122');
INSERT INTO "originals" VALUES('da1f74ae84298d5621f450b62ada5514e49379cc5ec11b0a5950a81d7f61f94d','bbc7c1b1a4bedd6f',1798596179.0,10,X'226F7574707574203022');
CREATE TABLE pieces (
	caller TEXT NOT NULL, 
	conversation TEXT NOT NULL, 
	hash TEXT NOT NULL, 
	seen DOUBLE NOT NULL, 
	edited BOOLEAN NOT NULL, 
	size BIGINT NOT NULL, 
	body BLOB NOT NULL, 
	PRIMARY KEY (caller, conversation, hash)
);
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','06f74b1472464f16536d3acd363284ceef963e87865e7c2eea9cc3a239dc64ac',1798596177.0,1,76,X'5B5B302C312C5B2237616330623130376163643236623531663733373832366465616232636130366131316163366165623263373065373330393435336538303432633562336231225D5D5D');
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','3b74904e139af764c1a3339180d2e2add6c3a05dc5727885ba2f90e1ab12f166',1798596178.0,0,8,X'2273616964203122');
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','57f4d3f31115e9613ee8c9ee8d00e494049be4292ac7e02177d8d920e2e0ba38',1798596177.0,1,149,X'7B226669656C6473223A5B5D2C22686973746F7279223A5B226D65737361676573225D2C227374617274735F686973746F7279223A66616C73652C227061676573223A5B2230366637346231343732343634663136353336643361636433363332383463656566393633653837383635653763326565613963633361323339646336346163225D2C2264726F70706564223A5B5D7D');
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','7ac0b107acd26b51f737826deab2ca06a11ac6aeb2c70e7309453e8042c5b3b1',1798596177.0,1,20,X'225B636C656172656420696E2066697273745D22');
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','8a8c72756f436a25e8ab9cf72cad19422dc2f92c7077db48a5ed83f7b98da33e',1798596178.0,0,237,X'5B5B227B5C226D657373616765735C223A205B222C2266653235383932656263326231343164353035386235376630393362653734613664383664373830636534323938613636336331366465656534663863613933225D2C5B222C20222C2262386561326435313464313232336432383330666138356331633839356230336431373263633764393131313232663035363934613130383933626139643336225D2C5B222C20222C2233623734393034653133396166373634633161333333393138306432653261646436633361303564633537323738383562613266393065316162313266313636225D5D');
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','ab924601f408e5a5444cdd4a8fd27dc8cad3f133f47dc131a86a0cd5e0590d7a',1798596178.0,1,149,X'7B226669656C6473223A5B5D2C22686973746F7279223A5B226D65737361676573225D2C227374617274735F686973746F7279223A66616C73652C227061676573223A5B2266306135616665353134663234653766633132653766326633656132386236383238303038623763333132336335633434313831343938643261323566616464225D2C2264726F70706564223A5B5D7D');
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','b01f37484f8c1d4cb1a7b79e6695faa43a6e6731433170e75469a15d1b4d08e5',1798596177.0,0,163,X'5B5B227B5C226D657373616765735C223A205B222C2237616330623130376163643236623531663733373832366465616232636130366131316163366165623263373065373330393435336538303432633562336231225D2C5B222C20222C2262386561326435313464313232336432383330666138356331633839356230336431373263633764393131313232663035363934613130383933626139643336225D5D');
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','b8ea2d514d1223d2830fa85c1c895b03d172cc7d911122f05694a10893ba9d36',1798596177.0,0,8,X'2273616964203022');
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','d9fb0f4217c3c4fa4057a339e60dd60d02cd33ef7b469803cf0fd3f4275882f5',1798596177.0,0,92,X'7B227061676573223A5B2262303166333734383466386331643463623161376237396536363935666161343361366536373331343333313730653735343639613135643162346430386535225D2C22656E64696E67223A225D7D227D');
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','f0a5afe514f24e7fc12e7f2f3ea28b6828008b7c3123c5c44181498d2a25fadd',1798596178.0,1,76,X'5B5B302C312C5B2266653235383932656263326231343164353035386235376630393362653734613664383664373830636534323938613636336331366465656534663863613933225D5D5D');
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','fb0f48ff8edc6eca0efe48bc3bbaaae2865cf938ceb46f271b259f907ec58eef',1798596178.0,0,92,X'7B227061676573223A5B2238613863373237353666343336613235653861623963663732636164313934323264633266393263373037376462343861356564383366376239386461333365225D2C22656E64696E67223A225D7D227D');
INSERT INTO "pieces" VALUES('bbc7c1b1a4bedd6f','talk','fe25892ebc2b141d5058b57f093be74a6d86d780ce4298a663c16deee4f8ca93',1798596178.0,1,21,X'225B636C656172656420696E207365636F6E645D22');
CREATE TABLE purges (
	seq INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	caller TEXT, 
	conversation TEXT, 
	PRIMARY KEY (seq)
);
CREATE TABLE reads (
	seq INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	reader TEXT NOT NULL, 
	caller TEXT NOT NULL, 
	hash TEXT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "reads" VALUES(1,1.79859627758043885224e+09,'admin','bbc7c1b1a4bedd6f','da1f74ae84298d5621f450b62ada5514e49379cc5ec11b0a5950a81d7f61f94d');
CREATE TABLE requests (
	seq INTEGER NOT NULL, 
	request_id TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	facet BIGINT NOT NULL, 
	conversation TEXT, 
	change_list BIGINT, 
	counted TEXT, 
	record TEXT NOT NULL, patch TEXT, whole TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "requests" VALUES(1,'first',1798596177.0,-3091723665778149450,'talk',-897678889393669997,'{"clear-outputs":1}','{"request_id":"first","time":1798596177.0,"method":"POST","path":"/v1/messages","route":"default","caller":"bbc7c1b1a4bedd6f","team":"build","dialect":"anthropic","model":"claude-sonnet-4-5","conversation":"talk","session":"one","client":"claude-cli","client_version":null,"trace_id":null,"provider_request_id":null,"mode":"enforce","status":200,"outcome":"relayed","stream_error":null,"received_sha256":null,"sent_sha256":null,"bytes_in":0,"bytes_sent":0,"bytes_out":0,"tokens_in":null,"tokens_sent":null,"budget":null,"added_ms":0,"first_byte_ms":null,"duration_ms":0,"attempts":[{"status":400,"bytes_sent":0,"duration_ms":0,"refusal":"overflow","message":"prompt is too long","lessons":["budget:0=1000"]},{"status":200,"bytes_sent":0,"duration_ms":0,"refusal":null,"message":null,"lessons":[]}],"would_try":null,"ladder":{"budget":1000,"tokens_before":1500,"tokens_after":700,"bytes_before":6000,"bytes_after":2800,"lifted":false,"rungs":[{"rung":"clear-outputs","count":1,"tokens_saved":800,"bytes_saved":3200}]},"usage":{"input_tokens":1000,"output_tokens":10,"cache_read_tokens":500,"cache_write_tokens":100},"notes":[],"change_count":1,"lossy_count":1,"reported_lossy_count":0,"rules":{"clear-outputs":1}}','57f4d3f31115e9613ee8c9ee8d00e494049be4292ac7e02177d8d920e2e0ba38','d9fb0f4217c3c4fa4057a339e60dd60d02cd33ef7b469803cf0fd3f4275882f5');
INSERT INTO "requests" VALUES(2,'second',1798596178.0,1092495264218388024,'talk',-3543167454181998327,'{"foreign-part":1}','{"request_id":"second","time":1798596178.0,"method":"POST","path":"/v1/messages","route":"default","caller":"bbc7c1b1a4bedd6f","team":"build","dialect":"anthropic","model":"claude-sonnet-4-5","conversation":"talk","session":null,"client":null,"client_version":null,"trace_id":null,"provider_request_id":null,"mode":"enforce","status":200,"outcome":"relayed","stream_error":null,"received_sha256":null,"sent_sha256":null,"bytes_in":0,"bytes_sent":0,"bytes_out":0,"tokens_in":null,"tokens_sent":null,"budget":null,"added_ms":0,"first_byte_ms":null,"duration_ms":0,"attempts":[{"status":200,"bytes_sent":0,"duration_ms":0,"refusal":null,"message":null,"lessons":[]}],"would_try":null,"ladder":null,"usage":{"input_tokens":1000,"output_tokens":10,"cache_read_tokens":500,"cache_write_tokens":100},"notes":[],"change_count":2,"lossy_count":1,"reported_lossy_count":0,"rules":{"clear-outputs":1,"foreign-part":1}}','ab924601f408e5a5444cdd4a8fd27dc8cad3f133f47dc131a86a0cd5e0590d7a','fb0f48ff8edc6eca0efe48bc3bbaaae2865cf938ceb46f271b259f907ec58eef');
INSERT INTO "requests" VALUES(3,'reported',1798596179.0,6486188084934003680,'watched',4443590006151603963,'{"clear-outputs":1}','{"request_id":"reported","time":1798596179.0,"method":"POST","path":"/v1/messages","route":"default","caller":"bbc7c1b1a4bedd6f","team":"build","dialect":"anthropic","model":"claude-sonnet-4-5","conversation":"watched","session":null,"client":null,"client_version":null,"trace_id":null,"provider_request_id":null,"mode":"report","status":400,"outcome":"relayed","stream_error":null,"received_sha256":null,"sent_sha256":null,"bytes_in":0,"bytes_sent":0,"bytes_out":0,"tokens_in":null,"tokens_sent":null,"budget":null,"added_ms":0,"first_byte_ms":null,"duration_ms":0,"attempts":[{"status":400,"bytes_sent":0,"duration_ms":0,"refusal":"overflow","message":null,"lessons":[]}],"would_try":{"remedy":"overflow","lessons":["budget:0=1000"],"then":[]},"ladder":{"budget":1000,"tokens_before":1500,"tokens_after":700,"bytes_before":6000,"bytes_after":2800,"lifted":false,"rungs":[{"rung":"clear-outputs","count":1,"tokens_saved":800,"bytes_saved":3200}]},"usage":null,"notes":[],"change_count":1,"lossy_count":0,"reported_lossy_count":1,"rules":{"clear-outputs":1}}',NULL,NULL);
CREATE TABLE sessions (
	digest TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	proof JSON, 
	PRIMARY KEY (digest)
);
CREATE TABLE settings (
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "settings" VALUES('lessons_version','1');
INSERT INTO "settings" VALUES('salt','oTA9SOCWvMBZ6hdOyy0fC635eg-rfnCV2agCChuU3x0');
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
INSERT INTO "totals" VALUES('*',3600,1798596000,'cache_read_tokens',1000);
INSERT INTO "totals" VALUES('*',3600,1798596000,'cache_write_tokens',200);
INSERT INTO "totals" VALUES('*',3600,1798596000,'changed_requests',3);
INSERT INTO "totals" VALUES('*',3600,1798596000,'failed_requests',1);
INSERT INTO "totals" VALUES('*',3600,1798596000,'input_tokens',2000);
INSERT INTO "totals" VALUES('*',3600,1798596000,'new:clear-outputs',2);
INSERT INTO "totals" VALUES('*',3600,1798596000,'new:foreign-part',1);
INSERT INTO "totals" VALUES('*',3600,1798596000,'output_tokens',20);
INSERT INTO "totals" VALUES('*',3600,1798596000,'recoverable_requests',1);
INSERT INTO "totals" VALUES('*',3600,1798596000,'recovered_requests',1);
INSERT INTO "totals" VALUES('*',3600,1798596000,'reported_requests',1);
INSERT INTO "totals" VALUES('*',3600,1798596000,'requests',3);
INSERT INTO "totals" VALUES('*',3600,1798596000,'rule:clear-outputs',3);
INSERT INTO "totals" VALUES('*',3600,1798596000,'rule:foreign-part',1);
INSERT INTO "totals" VALUES('*',3600,1798596000,'shrunk_requests',1);
INSERT INTO "totals" VALUES('*',3600,1798596000,'tokens_cut',800);
INSERT INTO "totals" VALUES('*',86400,1798588800,'cache_read_tokens',1000);
INSERT INTO "totals" VALUES('*',86400,1798588800,'cache_write_tokens',200);
INSERT INTO "totals" VALUES('*',86400,1798588800,'changed_requests',3);
INSERT INTO "totals" VALUES('*',86400,1798588800,'failed_requests',1);
INSERT INTO "totals" VALUES('*',86400,1798588800,'input_tokens',2000);
INSERT INTO "totals" VALUES('*',86400,1798588800,'new:clear-outputs',2);
INSERT INTO "totals" VALUES('*',86400,1798588800,'new:foreign-part',1);
INSERT INTO "totals" VALUES('*',86400,1798588800,'output_tokens',20);
INSERT INTO "totals" VALUES('*',86400,1798588800,'recoverable_requests',1);
INSERT INTO "totals" VALUES('*',86400,1798588800,'recovered_requests',1);
INSERT INTO "totals" VALUES('*',86400,1798588800,'reported_requests',1);
INSERT INTO "totals" VALUES('*',86400,1798588800,'requests',3);
INSERT INTO "totals" VALUES('*',86400,1798588800,'rule:clear-outputs',3);
INSERT INTO "totals" VALUES('*',86400,1798588800,'rule:foreign-part',1);
INSERT INTO "totals" VALUES('*',86400,1798588800,'shrunk_requests',1);
INSERT INTO "totals" VALUES('*',86400,1798588800,'tokens_cut',800);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'cache_read_tokens',1000);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'cache_write_tokens',200);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'changed_requests',3);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'failed_requests',1);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'input_tokens',2000);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'new:clear-outputs',2);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'new:foreign-part',1);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'output_tokens',20);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'recoverable_requests',1);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'recovered_requests',1);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'reported_requests',1);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'requests',3);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'rule:clear-outputs',3);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'rule:foreign-part',1);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'shrunk_requests',1);
INSERT INTO "totals" VALUES('*build',3600,1798596000,'tokens_cut',800);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'cache_read_tokens',1000);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'cache_write_tokens',200);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'changed_requests',3);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'failed_requests',1);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'input_tokens',2000);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'new:clear-outputs',2);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'new:foreign-part',1);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'output_tokens',20);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'recoverable_requests',1);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'recovered_requests',1);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'reported_requests',1);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'requests',3);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'rule:clear-outputs',3);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'rule:foreign-part',1);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'shrunk_requests',1);
INSERT INTO "totals" VALUES('*build',86400,1798588800,'tokens_cut',800);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'cache_read_tokens',1000);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'cache_write_tokens',200);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'changed_requests',3);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'failed_requests',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'input_tokens',2000);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'new:clear-outputs',2);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'new:foreign-part',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'output_tokens',20);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'recoverable_requests',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'recovered_requests',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'reported_requests',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'requests',3);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'rule:clear-outputs',3);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'rule:foreign-part',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'shrunk_requests',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',3600,1798596000,'tokens_cut',800);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'cache_read_tokens',1000);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'cache_write_tokens',200);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'changed_requests',3);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'failed_requests',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'input_tokens',2000);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'new:clear-outputs',2);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'new:foreign-part',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'output_tokens',20);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'recoverable_requests',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'recovered_requests',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'reported_requests',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'requests',3);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'rule:clear-outputs',3);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'rule:foreign-part',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'shrunk_requests',1);
INSERT INTO "totals" VALUES('bbc7c1b1a4bedd6f',86400,1798588800,'tokens_cut',800);
CREATE UNIQUE INDEX requests_by_id ON requests (request_id);
CREATE INDEX requests_by_time ON requests (time, seq);
CREATE INDEX requests_by_conversation ON requests (conversation, time, seq, facet);
CREATE INDEX requests_by_facet ON requests (facet, time, seq);
CREATE INDEX facets_by_caller ON facets (caller);
CREATE INDEX changes_by_seen ON changes (seen);
CREATE INDEX changes_by_request ON changes (request_id);
CREATE INDEX change_lists_by_seen ON change_lists (seen);
CREATE INDEX originals_by_seen ON originals (seen, size);
CREATE INDEX reads_by_time ON reads (time);
CREATE INDEX lessons_by_version ON lessons (version);
CREATE UNIQUE INDEX keys_by_digest ON keys (digest);
CREATE INDEX events_by_time ON events (time);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);
CREATE INDEX pieces_by_seen ON pieces (seen, size, edited);
CREATE INDEX secrets_by_time ON changes (time) WHERE rule = 'secret';
COMMIT;
