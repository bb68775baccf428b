/* Scenarios on libzookeeper_mt. Usage: scenarios HOST:PORT ROOT NAME, where ROOT is empty. */

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zookeeper/zookeeper.h>

#define EXPECT(actual, wanted) expect((actual), (wanted), #actual, __LINE__)
#define OK(call) EXPECT(call, ZOK)

enum { PATIENCE_SECONDS = 30 };

/* The server's address with ROOT as the chroot. */
static char hosts[512];

/* One event, handed from the library's thread to the scenario's. */
struct mailbox {
    sem_t filled;
    int type;
    char path[128];
};

static void expect(long long actual, long long wanted, const char *what, int line) {
    if (actual != wanted) {
        fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, what, actual, wanted);
        exit(1);
    }
}

static struct mailbox *new_mailbox(void) {
    struct mailbox *box = calloc(1, sizeof *box);
    sem_init(&box->filled, 0, 0);
    return box;
}

static void deliver(zhandle_t *zk, int type, int state, const char *path, void *context) {
    struct mailbox *box = context;
    (void)zk;
    if (state != ZOO_CONNECTED_STATE) return;
    box->type = type;
    snprintf(box->path, sizeof box->path, "%s", path);
    sem_post(&box->filled);
}

static void await_event(struct mailbox *box, int type, const char *path) {
    EXPECT(sem_wait(&box->filled), 0);
    EXPECT(box->type, type);
    EXPECT(strcmp(box->path, path), 0);
}

static zhandle_t *open_session(void) {
    struct mailbox *box = new_mailbox();
    zhandle_t *zk = zookeeper_init(hosts, deliver, PATIENCE_SECONDS * 1000, NULL, box, 0);
    EXPECT(zk != NULL, 1);
    await_event(box, ZOO_SESSION_EVENT, "");
    return zk;
}

static int create(zhandle_t *zk, const char *path, int mode) {
    return zoo_create(zk, path, NULL, -1, &ZOO_OPEN_ACL_UNSAFE, mode, NULL, 0);
}

static void multi(zhandle_t *zk, zhandle_t *other) {
    zoo_op_t ops[4];
    zoo_op_result_t results[4];
    struct Stat stat;
    char name[128];

    OK(create(zk, "/old", ZOO_PERSISTENT));
    zoo_check_op_init(&ops[0], "/old", 0);
    zoo_create_op_init(&ops[1], "/new", "a", 1, &ZOO_OPEN_ACL_UNSAFE, 0, name, sizeof name);
    zoo_set_op_init(&ops[2], "/new", "abc", 3, 0, &stat);
    zoo_delete_op_init(&ops[3], "/old", 0);
    OK(zoo_multi(zk, 4, ops, results));
    EXPECT(strcmp(name, "/new"), 0);
    EXPECT(stat.version, 1);
    EXPECT(stat.dataLength, 3);
    EXPECT(stat.mzxid, stat.czxid);
    EXPECT(zoo_exists(other, "/old", 0, &stat), ZNONODE);

    zoo_delete_op_init(&ops[0], "/new", -1);
    zoo_check_op_init(&ops[1], "/old", 0);
    zoo_set_op_init(&ops[2], "/new", "", 0, -1, &stat);
    EXPECT(zoo_multi(zk, 3, ops, results), ZNONODE);
    EXPECT(results[0].err, ZOK);
    EXPECT(results[1].err, ZNONODE);
    EXPECT(results[2].err, ZRUNTIMEINCONSISTENCY);
    OK(zoo_exists(other, "/new", 0, &stat));
}

static void watches(zhandle_t *zk, zhandle_t *other) {
    struct mailbox *box = new_mailbox();
    struct String_vector children;
    struct Stat stat;
    char data[16];
    int length = sizeof data;

    EXPECT(zoo_wexists(zk, "/node", deliver, box, &stat), ZNONODE);
    OK(create(other, "/node", ZOO_PERSISTENT));
    await_event(box, ZOO_CREATED_EVENT, "/node");

    OK(zoo_wget(zk, "/node", deliver, box, data, &length, &stat));
    EXPECT(length, -1); /* Null data is not empty data. */
    OK(zoo_set(other, "/node", "x", 1, 0));
    await_event(box, ZOO_CHANGED_EVENT, "/node");

    OK(zoo_wget_children(zk, "/node", deliver, box, &children));
    EXPECT(children.count, 0);
    OK(create(other, "/node/leaf", ZOO_PERSISTENT));
    await_event(box, ZOO_CHILD_EVENT, "/node");

    OK(zoo_wexists(zk, "/node/leaf", deliver, box, &stat));
    OK(zoo_delete(other, "/node/leaf", 0));
    await_event(box, ZOO_DELETED_EVENT, "/node/leaf");
}

static void acl(zhandle_t *zk, zhandle_t *other) {
    struct ACL_vector stored;
    struct Stat stat;
    char data[16];
    int length = sizeof data;

    EXPECT(zoo_create(zk, "/vault", "gold", 4, &ZOO_CREATOR_ALL_ACL, 0, NULL, 0), ZINVALIDACL);
    OK(zoo_add_auth(zk, "digest", "ada:lovelace", 12, NULL, NULL));
    OK(zoo_create(zk, "/vault", "gold", 4, &ZOO_CREATOR_ALL_ACL, 0, NULL, 0));
    OK(zoo_get_acl(zk, "/vault", &stored, &stat));
    EXPECT(stored.count, 1);
    EXPECT(stored.data[0].perms, ZOO_PERM_ALL);
    EXPECT(strcmp(stored.data[0].id.scheme, "digest"), 0);
    EXPECT(zoo_get(other, "/vault", 0, data, &length, &stat), ZNOAUTH);

    EXPECT(zoo_set_acl(zk, "/vault", 5, &ZOO_READ_ACL_UNSAFE), ZBADVERSION);
    OK(zoo_set_acl(zk, "/vault", 0, &ZOO_READ_ACL_UNSAFE));
    OK(zoo_get(other, "/vault", 0, data, &length, &stat));
    EXPECT(length, 4);
    EXPECT(stat.aversion, 1);
    EXPECT(zoo_set(zk, "/vault", "", 0, -1), ZNOAUTH);
}

static void ephemeral(zhandle_t *zk, zhandle_t *other) {
    struct mailbox *box = new_mailbox();
    struct Stat stat;
    char name[128];

    OK(zoo_create2(other, "/lease-", "", 0, &ZOO_OPEN_ACL_UNSAFE, ZOO_EPHEMERAL_SEQUENTIAL, name,
                   sizeof name, &stat));
    EXPECT(strcmp(name, "/lease-0000000000"), 0);
    EXPECT(stat.ephemeralOwner, zoo_client_id(other)->client_id);
    EXPECT(create(zk, "/lease-0000000000/child", ZOO_PERSISTENT), ZNOCHILDRENFOREPHEMERALS);

    OK(zoo_wexists(zk, name, deliver, box, &stat));
    OK(zookeeper_close(other));
    await_event(box, ZOO_DELETED_EVENT, name);
}

/* Says for each line of input that its ephemeral is still there. */
static void lease(zhandle_t *zk, zhandle_t *other) {
    struct Stat stat;
    char line[16];

    OK(zookeeper_close(other));
    alarm(0);
    OK(create(zk, "/c-lease", ZOO_EPHEMERAL));
    while (fgets(line, sizeof line, stdin) != NULL) {
        int result;
        alarm(PATIENCE_SECONDS);
        do {
            result = zoo_exists(zk, "/c-lease", 0, &stat);
        } while (result == ZCONNECTIONLOSS);
        OK(result);
        alarm(0);
        puts("holders [c]");
        fflush(stdout);
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(zhandle_t *, zhandle_t *);
    } scenarios[] = {{"multi", multi},         {"watches", watches}, {"acl", acl},
                     {"ephemeral", ephemeral}, {"lease", lease}};

    EXPECT(argc, 4);
    alarm(PATIENCE_SECONDS);
    zoo_set_debug_level(ZOO_LOG_LEVEL_WARN);
    snprintf(hosts, sizeof hosts, "%s%s", argv[1], argv[2]);
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        if (strcmp(argv[3], scenarios[i].name) == 0) {
            scenarios[i].run(open_session(), open_session());
            return 0;
        }
    }
    fprintf(stderr, "no scenario is called %s\n", argv[3]);
    return 2;
}
