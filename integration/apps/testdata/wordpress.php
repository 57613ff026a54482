<?php
// One request to WordPress: php wordpress.php ROOT HOST:PORT DATABASE STEP. It prints what WordPress answers.
[, $root, $host, $database, $step] = $argv;

define('ABSPATH', "$root/usr/share/wordpress/");
define('WP_CONTENT_DIR', getcwd());
define('DB_HOST', $host);
define('DB_NAME', $database);
define('DB_USER', 'app');
define('DB_PASSWORD', 'app');
define('DB_CHARSET', 'utf8mb4');
define('WP_HOME', 'http://127.0.0.1');
define('WP_SITEURL', 'http://127.0.0.1');
define('WP_INSTALLING', $step === 'install');
define('NONCE_KEY', 'a key'); // Otherwise WordPress stores random ones.
define('NONCE_SALT', 'a salt');
$table_prefix = 'wp_';
$_SERVER['HTTP_HOST'] = '127.0.0.1';

// Nothing leaves the process: no cron, update check, pingback or mail.
define('DISABLE_WP_CRON', true);
define('AUTOMATIC_UPDATER_DISABLED', true);
define('WP_HTTP_BLOCK_EXTERNAL', true);
require ABSPATH . 'wp-includes/plugin.php';
add_filter('pre_http_request', fn() => new WP_Error('offline', 'This site makes no requests.'));
add_filter('pre_wp_mail', fn() => true);
add_filter('pre_schedule_event', fn() => false);

require ABSPATH . 'wp-settings.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';

function say($what, $answer) {
    if (is_wp_error($answer)) {
        throw new Exception("$what: " . $answer->get_error_message());
    }
    echo $what, ': ', json_encode($answer), "\n";
    return $answer;
}

function id_of($login) {
    return get_user_by('login', $login)->ID;
}

function post_named($name) {
    return get_page_by_path($name, OBJECT, 'post');
}

function install() {
    say('install', wp_install('Site', 'admin', 'admin@example.com', false, '', 'a password')['user_id']);
}

function write_as($login) {
    $user = say('user', wp_insert_user(['user_login' => $login, 'user_pass' => 'a password', 'user_email' => "$login@example.com", 'role' => 'editor']));
    wp_set_current_user($user);
    say('profile', wp_update_user(['ID' => $user, 'description' => "It's $login, ünïcödé 🙂"]));
    $post = say('post', wp_insert_post(['post_name' => "by-$login", 'post_title' => 'ON DUPLICATE KEY UPDATE', 'post_status' => 'publish'], true));
    say('edit', wp_update_post(['ID' => $post, 'post_content' => wp_slash("a \\ and a ' /* REPLACE INTO wp_posts */")], true));
    say('tags', wp_set_post_terms($post, ['shared', $login]));
    say('meta', [update_post_meta($post, 'mood', 'calm'), update_post_meta($post, 'mood', 'glad')]);
    $comment = say('comment', wp_insert_comment(['comment_post_ID' => $post, 'user_id' => $user, 'comment_content' => 'First']));
    say('comment edit', wp_update_comment(['comment_ID' => $comment, 'comment_content' => 'Second'], true));
    say('link', wp_insert_link(['link_name' => $login, 'link_url' => 'http://127.0.0.1/'], true));
    say('option', [add_option("seen_$login", 1), update_option("seen_$login", 2), set_transient('last', $login)]);
    $draft = say('draft', wp_insert_post(['post_title' => 'Draft'], true));
    say('trash', [(bool) wp_trash_post($draft), (bool) wp_untrash_post($draft), (bool) wp_delete_post($draft, true)]);
}

function work() {
    write_as('ann');
    write_as('bob');
    // The lock is an INSERT IGNORE, whose count WordPress reads.
    require ABSPATH . 'wp-admin/includes/class-wp-upgrader.php';
    say('lock', [WP_Upgrader::create_lock('test'), WP_Upgrader::create_lock('test'), WP_Upgrader::release_lock('test')]);
    wp_cache_flush();
    foreach (get_posts(['orderby' => 'ID']) as $post) {
        say('read', [$post->ID, $post->post_author, $post->post_content, $post->comment_count, wp_get_post_tags($post->ID, ['fields' => 'names'])]);
    }
}

// An editor gives ann's post to bob, and changes its title in the same save.
function change_author() {
    wp_set_current_user(id_of('admin'));
    $id = post_named('by-ann')->ID;
    wp_update_post(['ID' => $id, 'post_author' => id_of('bob'), 'post_title' => 'Handed over'], true);
    wp_cache_flush();
    say('post', [get_userdata(get_post($id)->post_author)->user_login, get_post($id)->post_title]);
}

$step();

// WordPress only notes a failed statement, and goes on. The installer expects some, from tables that are not there yet.
foreach ($EZSQL_ERROR ?? [] as $error) {
    if (!str_contains($error['error_str'], "doesn't exist")) {
        say('database error', $error);
    }
}
