/* A compiled server. Its one tool gives the first word of the file that its argument names. */
#include <stdio.h>
#include <string.h>

int main(int count, char **words) {
    char line[65536], id[128], word[64];
    FILE *file = count > 1 ? fopen(words[1], "r") : NULL;
    if (!file || fscanf(file, "%63s", word) != 1) return 1;
    while (fgets(line, sizeof line, stdin)) {
        char *found = strstr(line, "\"id\":");
        if (!found || sscanf(found + 5, "%127[^,}]", id) != 1) continue;
        printf("{\"jsonrpc\":\"2.0\",\"id\":%s,", id);
        if (strstr(line, "\"initialize\""))
            printf("\"result\":{\"protocolVersion\":\"2025-06-18\",\"capabilities\":{\"tools\":{}},"
                   "\"serverInfo\":{\"name\":\"word\",\"version\":\"1\"}}");
        else if (strstr(line, "\"tools/list\""))
            printf("\"result\":{\"tools\":[{\"name\":\"word\",\"inputSchema\":{\"type\":\"object\"}}]}");
        else if (strstr(line, "\"tools/call\""))
            printf("\"result\":{\"content\":[{\"type\":\"text\",\"text\":\"%s\"}]}", word);
        else
            printf("\"error\":{\"code\":-32601,\"message\":\"no such method\"}");
        puts("}");
        fflush(stdout);
    }
    return 0;
}
